from uuid import UUID

from audit import heads
from reach_platform.celery import app
from reach_platform.gateway.jobs import recovery, run_call, send_events, send_notifications
from reach_platform.gateway.monitoring import scores
from reach_platform.gateway.plans import running
from reach_platform.gateway.review import previews


@app.task(name="reach.run_call")
def run_queued_call(call_id: str) -> None:
    run_call.run_queued(UUID(call_id))


@app.task(name="reach.sweep")
def sweep() -> None:
    recovery.sweep()


@app.task(name="reach.sign_head")
def sign_head() -> None:
    heads.sign_head()


@app.task(name="reach.check_probe")
def check_probe(probe_id: int) -> None:
    scores.scheduled_check(probe_id)


@app.task(name="reach.notify")
def notify(notice_id: str) -> None:
    send_notifications.senders.wake(pk=notice_id)


@app.task(name="reach.send_event")
def send_event(delivery_id: str) -> None:
    send_events.senders.wake(pk=delivery_id)


@app.task(name="reach.preview")
def preview(call_id: str) -> None:
    previews.take_on_host(UUID(call_id))


@app.task(name="reach.advance_plan")
def advance_plan(plan_id: str) -> None:
    running.advance(UUID(plan_id))
