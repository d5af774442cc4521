from django.http import HttpRequest, JsonResponse


def healthz(request: HttpRequest) -> JsonResponse:
    """The process is up and serving. It says nothing of the database."""
    return JsonResponse({"status": "ok"})
