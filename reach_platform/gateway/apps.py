from django.apps import AppConfig


class GatewayConfig(AppConfig):
    name = "reach_platform.gateway"

    def ready(self) -> None:
        from audit import mirror
        from reach_platform.gateway.calls.submit import submit_nested
        from reach_platform.gateway.monitoring.mirror_alert import on_write_failed
        from reach_platform.gateway.outbound.send import set_nested_call_handler

        set_nested_call_handler(submit_nested)
        mirror.write_failed.connect(on_write_failed)
