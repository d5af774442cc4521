from django.apps import AppConfig


class GatewayConfig(AppConfig):
    name = "reach_platform.gateway"

    def ready(self) -> None:
        from reach_platform.gateway.calls.submit import submit_nested
        from reach_platform.gateway.outbound.send import set_nested_call_handler

        set_nested_call_handler(submit_nested)
