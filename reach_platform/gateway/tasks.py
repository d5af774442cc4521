from uuid import UUID

from audit import chain
from reach_platform.celery import app
from reach_platform.gateway import delivery, previews, queue, recovery, scoring


@app.task(name="reach.run_call")
def run_call(call_id: str) -> None:
    queue.run_queued(UUID(call_id))


@app.task(name="reach.sweep")
def sweep() -> None:
    recovery.sweep()


@app.task(name="reach.sign_head")
def sign_head() -> None:
    chain.sign_head()


@app.task(name="reach.check_probe")
def check_probe(probe_id: int) -> None:
    scoring.scheduled_check(probe_id)


@app.task(name="reach.notify")
def notify(notice_id: str) -> None:
    delivery.deliver(notice_id)


@app.task(name="reach.preview")
def preview(call_id: str) -> None:
    previews.take_on_host(UUID(call_id))
