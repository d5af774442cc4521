"""Sending signed heads to people, where nobody who holds the gateway's keys can take them back."""

import time

from django.conf import settings
from django.db import transaction

from audit import heads
from reach_platform.gateway import locks, notifications
from reach_platform.gateway.models import RateUse

_KEY = "signed-head"


def send_if_due() -> None:
    sent = RateUse.objects.filter(key=_KEY, expires_at__gt=time.time())
    if not settings.REACH_HEADS_VIA or sent.exists() or (head := heads.sign_head()) is None:
        return
    with transaction.atomic():
        locks.hold(_KEY)
        if not sent.exists() and notifications.notify_head(settings.REACH_HEADS_VIA, heads.as_line(head)):
            RateUse.objects.create(key=_KEY, expires_at=time.time() + settings.REACH_HEADS_SECONDS)
