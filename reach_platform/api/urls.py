from django.urls import path, re_path

from reach_platform.api import calls, errors, intents, plans, reviews, sessions, tools

urlpatterns = [
    path("v1/sessions", sessions.SessionsView.as_view()),
    path("v1/sessions/<uuid:id>/turns", sessions.TurnsView.as_view()),
    path("v1/tools", tools.ToolsView.as_view()),
    path("v1/calls", calls.CallsView.as_view()),
    path("v1/calls/<uuid:id>", calls.CallView.as_view()),
    path("v1/calls/<uuid:id>/cancel", calls.CancelView.as_view()),
    path("v1/calls/<uuid:id>/undo", calls.UndoView.as_view()),
    path("v1/plans", plans.PlansView.as_view()),
    path("v1/plans/<uuid:id>", plans.PlanView.as_view()),
    path("v1/plans/<uuid:id>/cancel", plans.CancelPlanView.as_view()),
    path("v1/plans/<uuid:id>/undo", plans.UndoPlanView.as_view()),
    path("v1/approvals", reviews.ApprovalsView.as_view()),
    path("v1/approvals/<uuid:id>/reviews", reviews.ReviewsView.as_view()),
    path("v1/intents", intents.IntentsView.as_view()),
    path("v1/notes", intents.NotesView.as_view()),
    path("v1/notes/<str:key>", intents.NoteView.as_view()),
    path("v1/memories", intents.MemoriesView.as_view()),
    path("v1/memories/<uuid:id>", intents.MemoryView.as_view()),
    re_path("^v1/", errors.no_such_route),
]
