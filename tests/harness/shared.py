"""The installation that most tests share. Its server is a real process; its commands run in this one."""

import shutil
import subprocess
import textwrap
import uuid
from datetime import UTC, datetime

from typer.testing import CliRunner

from harness.installation import Installation
from harness.programs import eventually
from reach_platform.cli import app
from reach_platform.home import UserError

ADDRESSES = ["--address", "feishu=ou_fiona", "--address", "dingtalk=d-fiona", "--address", "slack=UFIONA"]
PEOPLE = {
    "sam": ["--group", "support", "--email", "sam@example.com"],
    "sue": ["--group", "support"],
    "fiona": ["--group", "finance", "--name", "Fiona Field", "--email", "fiona@example.com", *ADDRESSES],
    "frank": ["--group", "finance"],
    "otto": [],
    "admin": ["--admin", "--email", "admin@example.com"],
    "audrey": ["--auditor"],
}


class Shared(Installation):
    def attempt(self, *arguments, stdin=None):
        result = CliRunner().invoke(app, list(arguments), input=stdin)
        if result.exception and not isinstance(result.exception, UserError | SystemExit):
            raise result.exception
        said = str(result.exception) if isinstance(result.exception, UserError) else ""
        return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr + said)

    arrange = Installation.run

    def write_policy(self, *rules, **keys):
        """Only tests of suspension want it, and property tests would set it off."""
        super().write_policy(*rules, **{"suspend_after": 10_000} | keys)

    def begin_test(self):
        self.since = datetime.now(UTC).isoformat()
        self._logged = self.log.stat().st_size

    @property
    def new_log(self):
        return self.log.read_bytes()[self._logged :].decode()

    def end_test(self):
        """Nothing can be deleted, so free the names for the next test."""
        from approvals.models import Approval
        from probes.models import Action, Probe
        from reach_platform.accounts.models import Agent
        from reach_platform.gateway.models import Alert, Call, Page

        self._end_calls()
        Call.objects.filter(status="rejected").update(
            fingerprint="", likeness=""
        )  # they hold the action's name
        Approval.objects.filter(status="pending").update(status="cancelled")
        shutil.rmtree(self.folder / "probes", ignore_errors=True)
        Alert.objects.filter(is_open=True).update(is_open=False)
        self.write_policy()
        self.sql("UPDATE gateway_policy SET applied = NULL, is_active = false, slug = 'old-' || id")
        Probe.objects.update(state="retired")
        Agent.objects.update(is_active=False)
        eventually(lambda: not Page.objects.exists())  # a page is closed by its probe's name
        for model, column in ((Action, "name"), (Probe, "slug"), (Agent, "slug")):
            for row in model.objects.exclude(**{f"{column}__startswith": "old-"}).values_list(
                "pk", flat=True
            ):
                model.objects.filter(pk=row).update(**{column: f"old-{row}"})

    def _end_calls(self):
        """A write that is still under way may yet become `unknown`, and hold its facts against later tests."""
        from django.utils import timezone

        from reach_platform.gateway.models import Call, Delivery, Plan, Turn

        def none_runs():
            plans = Plan.objects.filter(status__in=["pending_approval", "running", "paused", "held"])
            plans.update(status="cancelled")
            Call.objects.filter(status__in=["pending_approval", "queued"]).update(status="cancelled")
            return not Call.objects.filter(status="running", deadline__gt=timezone.now()).exists()

        eventually(none_runs)
        Call.objects.filter(status__in=["running", "unknown"]).update(status="cancelled")
        Turn.objects.all().delete()
        Delivery.objects.all().delete()  # or their retries would add to a later test's audit events

    def write_code(self, name, text):
        (self.folder / "probes").mkdir(exist_ok=True)
        (self.folder / "probes" / name).write_text(textwrap.dedent(text))

    def snapshots(self, call):
        return [event["snapshot"] for event in self.events_of(call) if "snapshot" in event]

    def new_user(self, *options):
        return self.add_user(f"u{uuid.uuid4().hex[:10]}", *options)

    def events(self, *options):
        return super().events("--since", self.since, *options)

    def events_of(self, call):
        return [event for event in self.events() if event["call_id"] == call["id"]]


def call_page(call):
    return f"/admin/gateway/call/{call['id']}/change/"
