"""Fills a measured installation with people, calls and a valid audit chain. Run with its variables set."""

import sys
import uuid
from datetime import timedelta
from itertools import cycle, islice

from agent_reach import exact_json
from reach_platform.cli.boot import boot

DAYS = 30


def add_people(count: int) -> None:
    from django.contrib.auth.models import Group

    from reach_platform.accounts.models import User

    people = User.objects.bulk_create(User(username=f"person{n}", password="!") for n in range(count))
    Group.objects.get(name="support").user_set.add(*people)


def add_history(events: int, names: list[str]) -> None:
    """Copies of a real call and its events, spread over the people, a month, and all actions or those named."""
    from django.db import connection, transaction
    from django.utils import timezone

    from audit import heads, mirror
    from audit.append import link
    from audit.models import Body, Event, Head
    from audit.signing import sign
    from probes.models import Action
    from reach_platform.accounts.models import User
    from reach_platform.gateway.models import Call, SearchMark

    call, now = Call.objects.latest("created_at"), timezone.now()
    pair = [(event, event.body.text, event.data) for event in Event.objects.filter(call_id=str(call.id))]
    actions = Action.objects.filter(name__in=names) if names else Action.objects.all()
    made = enumerate(zip(cycle(User.objects.all()), cycle(actions.select_related("probe")), strict=False))
    made, head = islice(made, events // 2), Head.objects.get()
    while batch := list(islice(made, 5000)):
        rows: dict[type, list[list[object]]] = {Call: [], Event: [], Body: []}

        def keep(row: Call | Event | Body, rows: dict[type, list[list[object]]] = rows) -> None:
            values = [f.get_db_prep_save(getattr(row, f.attname), connection) for f in row._meta.fields]
            rows[type(row)].append(values)

        for number, (user, action) in batch:
            call.id, call.trace_id = uuid.uuid4(), uuid.uuid4().hex
            call.user, call.action, call.probe, call.action_name = user, action, action.probe, action.name
            call.created_at = call.updated_at = now - timedelta(days=DAYS) * (1 - 2 * number / events)
            keep(call)
            for event, text, data in pair:
                event.at, event.call_id, event.trace_id = call.created_at, str(call.id), call.trace_id
                event.user, event.probe = user.username, action.probe.slug
                event.digest = sign("event", event.signed_text(text))
                event.seq, event.hash = head.seq, head.hash = head.seq + 1, link(head.hash, event.digest)
                keep(event)
                keep(Body(event_id=event.seq, text=text))
                mirror.append(exact_json.dumps(event.as_json(data)))
        with transaction.atomic(), connection.cursor() as cursor:
            for model, values in rows.items():
                columns = ", ".join(f'"{field.column}"' for field in model._meta.fields)
                with cursor.copy(f"COPY {model._meta.db_table} ({columns}) FROM STDIN") as copy:
                    for row in values:
                        copy.write_row(row)
            head.save()
    # Or the worker would catch up with all this while something else is measured.
    heads.sign_head()
    SearchMark.objects.update(oldest=0, newest=head.seq)
    connection.cursor().execute("VACUUM ANALYZE")


def add_calls(count: int, names: list[str]) -> None:
    """As `add_history`, in one statement and without events. Each person calls two of the actions."""
    from django.db import connection

    from reach_platform.gateway.models import Call, SearchMark

    at = f"now() - interval '{DAYS} days' * (1 - n / {count}.0)"
    own = {"id": "gen_random_uuid()", "trace_id": "md5(n::text)", "created_at": at, "updated_at": at}
    own |= {"user_id": "people[1 + n %% cardinality(people)]", "action_id": "a.id", "probe_id": "a.probe_id"}
    own |= {"action_name": "a.name", "agent_id": "a.agent_id"}
    columns = [field.column for field in Call._meta.fields]
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO gateway_call ({", ".join(f'"{name}"' for name in columns)})
            SELECT {", ".join(own.get(name, f'c."{name}"') for name in columns)}
            FROM (SELECT * FROM gateway_call LIMIT 1) c, (SELECT array_agg(id) people FROM accounts_user) u,
                generate_series(0, {count - 1}) n
            JOIN (SELECT action.*, agent_id, row_number() OVER () - 1 AS place FROM probes_action action
                JOIN accounts_agent_probes USING (probe_id) WHERE name = ANY(%s)) a
                ON a.place = (n %% (SELECT count(*) FROM accounts_user) + n / (SELECT count(*) FROM accounts_user) %% 2)
                    %% {len(names)}""",
            [names],
        )
        cursor.execute("VACUUM ANALYZE")
    SearchMark.objects.update(oldest=0)


if __name__ == "__main__":
    boot()
    if sys.argv[1] == "--calls":
        add_calls(int(sys.argv[2]), sys.argv[3:])
    else:
        add_people(int(sys.argv[1]))
        add_history(int(sys.argv[2]), sys.argv[3:])
