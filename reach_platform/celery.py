"""The Celery application. Messages carry only ids: the call row is the queue's truth."""

import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from django.conf import settings
from kombu import Queue

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_platform.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

SWEEP_SECONDS = 5
SIGN_SECONDS = 60

app = Celery("reach", include=["reach_platform.gateway.tasks"])
app.conf.update(
    task_ignore_result=True,
    task_default_queue="reach",
    task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_pool="threads",
    worker_concurrency=64,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    beat_schedule={
        name: {"task": name, "schedule": period, "options": {"expires": period}}
        for name, period in {"reach.sweep": SWEEP_SECONDS, "reach.sign_head": SIGN_SECONDS}.items()
    },
)


def _broker(url: str) -> dict[str, Any]:
    """kombu accepts any certificate unless it is told otherwise."""
    parts = urlsplit(url)
    if parts.scheme == "rediss":
        query = {"ssl_cert_reqs": "required"} | dict(parse_qsl(parts.query))
        return {"broker_url": parts._replace(query=urlencode(query)).geturl()}
    verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname}
    return {"broker_url": url} | ({"broker_use_ssl": verified} if parts.scheme == "amqps" else {})


if settings.REACH_BROKER_URL:
    app.conf.update(
        **_broker(settings.REACH_BROKER_URL),
        broker_transport_options={"socket_connect_timeout": 2},
    )
else:
    app.conf.update(
        broker_url="memory://folder",
        broker_transport="reach_platform.runtime.file_broker:Transport",
        broker_transport_options={"folder": settings.REACH_HOME.state / "queue", "polling_interval": 0.05},
    )


def worker_queue(name: str) -> Queue:
    """Read by one process only, so the broker drops it once that is gone."""
    return Queue(name, routing_key=name, expires=600)
