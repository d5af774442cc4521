"""Connecting a system, step by step. Each step saves, so an admin can leave and come back."""

from typing import Any

from reach_platform.admin.connect import access, finish, pick, steps

VIEWS: dict[str, Any] = {
    "connect/": steps.kind_view,
    "<object_id>/pick/": pick.pick_view,
    "<object_id>/access/": access.access_view,
    "<object_id>/try/": finish.try_view,
    "<object_id>/key/": finish.key_view,
}
