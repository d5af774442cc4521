from django.apps import AppConfig
from django.db.models.signals import post_migrate


class GatewayConfig(AppConfig):
    name = "reach_platform.gateway"

    def ready(self) -> None:
        from audit import mirror
        from reach_platform.gateway.calls.submit import submit_nested
        from reach_platform.gateway.config import change_requests
        from reach_platform.gateway.migrations._release_0_1 import bind_waiting_calls
        from reach_platform.gateway.monitoring.mirror_alert import on_write_failed
        from reach_platform.gateway.outbound.send import set_nested_call_handler
        from reach_platform.gateway.review.decisions import set_change_reviewer

        set_nested_call_handler(submit_nested)
        set_change_reviewer(change_requests.review)
        mirror.write_failed.connect(on_write_failed)
        post_migrate.connect(bind_waiting_calls, sender=self)
