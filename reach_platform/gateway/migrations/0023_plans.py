import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_conversations"),
        ("approvals", "0004_confirmer"),
        ("gateway", "0022_drop_recalled_in"),
        ("probes", "0008_sources"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Plan",
            fields=[
                (
                    "id",
                    models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False),
                ),
                ("trace_id", models.CharField(max_length=32)),
                ("reason", audit.fields.JSONText(default=str, verbose_name="reason")),
                ("utterance", audit.fields.JSONText(default=str)),
                ("metadata", audit.fields.JSONText(default=dict)),
                (
                    "rolls_back",
                    models.BooleanField(default=True, help_text="Whether a failure puts its writes back."),
                ),
                ("fingerprint", models.CharField(blank=True, db_index=True, max_length=64)),
                (
                    "key_digest",
                    models.CharField(blank=True, help_text="Of its idempotency key.", max_length=64),
                ),
                (
                    "is_exposed",
                    models.BooleanField(
                        default=False,
                        help_text="Whether its session had read untrusted text when it was first checked.",
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending_approval", "Pending approval"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("held", "A step waits for approval"),
                            ("succeeded", "Succeeded"),
                            ("rolled_back", "Rolled back"),
                            ("stopped", "Stopped"),
                            ("denied", "Denied"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_index=True,
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "round",
                    models.PositiveSmallIntegerField(
                        default=0, help_text="Rises each time that its rest is checked."
                    ),
                ),
                (
                    "error",
                    audit.fields.JSONText(help_text="Once this is set, no further step starts.", null=True),
                ),
                (
                    "ends_as",
                    models.CharField(
                        blank=True, help_text="After an error, if it wrote nothing.", max_length=16
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="asked"
                    ),
                ),
                (
                    "updated_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="updated"),
                ),
                (
                    "deadline",
                    models.DateTimeField(help_text="When to try a step again that met a limit.", null=True),
                ),
            ],
            options={
                "verbose_name": "plan",
                "verbose_name_plural": "plans",
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="PlanStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveSmallIntegerField()),
                ("name", models.CharField(max_length=64)),
                ("call_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("undo_call_id", models.UUIDField(default=uuid.uuid4)),
                ("client_ip", models.GenericIPAddressField(blank=True, null=True)),
                (
                    "params",
                    audit.fields.JSONText(
                        default=dict, help_text="With the linked values that were known when it was checked."
                    ),
                ),
                (
                    "links",
                    audit.fields.JSONText(
                        default=dict, help_text="By parameter, the path in an earlier step's result."
                    ),
                ),
                ("bounds", audit.fields.JSONText(default=dict)),
                ("sensitive", audit.fields.JSONText(default=list)),
                (
                    "undo_kind",
                    audit.fields.JSONText(
                        default=dict, help_text="Of a step that undoes: how, as in `request.Undo`."
                    ),
                ),
                (
                    "left_out",
                    models.CharField(blank=True, help_text="Why that write cannot be undone.", max_length=20),
                ),
                (
                    "round",
                    models.PositiveSmallIntegerField(default=0, help_text="In which it was last checked."),
                ),
                (
                    "digest",
                    models.CharField(
                        blank=True, help_text="That the votes of that round name.", max_length=64
                    ),
                ),
                (
                    "terms",
                    models.CharField(
                        blank=True, help_text="Signs what would be sent, and how.", max_length=64
                    ),
                ),
                ("target", models.TextField(blank=True)),
                ("holds", audit.fields.JSONText(default=list, help_text="Why it needs people.")),
                ("held_for", audit.fields.JSONText(null=True)),
                ("context", audit.fields.JSONText(null=True)),
                ("preview", audit.fields.JSONText(help_text="The fields of a Preview.", null=True)),
                ("undo_blocker", models.CharField(blank=True, max_length=20)),
                ("undo_terms", models.CharField(blank=True, max_length=64)),
                (
                    "undo_holds",
                    audit.fields.JSONText(default=list, help_text="Why its undo would need people."),
                ),
            ],
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("score_drop", "Score fell"),
                    ("breaker_open", "Breaker opened"),
                    ("definition", "Tool withheld"),
                    ("unknown_outcome", "Outcome unknown"),
                    ("ineffective_guard", "Guard protects nothing"),
                    ("sign_in", "Sign-in provider"),
                    ("stranded", "Approver missing"),
                    ("plan_stopped", "Plan stopped"),
                    ("mirror", "Audit file not written"),
                ],
                max_length=20,
                verbose_name="kind",
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="call",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="gateway.call",
                verbose_name="call",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="agent",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="accounts.agent",
                verbose_name="agent",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="approval",
            field=models.OneToOneField(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="plan",
                to="approvals.approval",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="asked_by",
            field=models.ForeignKey(
                help_text="In the admin, in place of the agent.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="undoes",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="undos",
                to="gateway.plan",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
                verbose_name="user",
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="plan",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="alerts",
                to="gateway.plan",
                verbose_name="plan",
            ),
        ),
        migrations.AddField(
            model_name="call",
            name="plan",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="calls",
                to="gateway.plan",
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="plan",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="gateway.plan",
                verbose_name="plan",
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="plan",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="gateway.plan"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("plan__isnull", False)), fields=["plan"], name="in_plan"),
        ),
        migrations.AddField(
            model_name="planstep",
            name="action",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="probes.action",
            ),
        ),
        migrations.AddField(
            model_name="planstep",
            name="plan",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="steps", to="gateway.plan"
            ),
        ),
        migrations.AddField(
            model_name="planstep",
            name="session",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="accounts.session",
            ),
        ),
        migrations.AddField(
            model_name="planstep",
            name="undoes",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="gateway.call",
            ),
        ),
        migrations.AddField(
            model_name="planstep",
            name="user",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddConstraint(
            model_name="planstep",
            constraint=models.UniqueConstraint(fields=("plan", "position"), name="one_step_each"),
        ),
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key_digest__gt", "")), fields=("key_digest",), name="one_plan_each"
            ),
        ),
    ]
