from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AuditConfig(AppConfig):
    name = "audit"

    def ready(self) -> None:
        from audit import triggers

        # After every migration: SQLite rebuilds a table to alter it, and drops its triggers silently.
        post_migrate.connect(triggers.install, sender=self)
