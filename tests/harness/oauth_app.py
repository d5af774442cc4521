"""A client of the gateway's own OAuth."""

import base64
import hashlib
from urllib.parse import parse_qsl, urlsplit

from harness.clients import Agent, http

REDIRECT, VERIFIER = "http://127.0.0.1:1/back", "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")


class App:
    """An OAuth client by hand, for what an official one would not send."""

    def __init__(self, reach, **metadata):
        self.reach, self.http = reach, http(reach.url)
        given = {
            "client_name": "<b>Helper</b>",
            "redirect_uris": [REDIRECT],
            "token_endpoint_auth_method": "none",
        }
        self.registered = self.http.post("/oauth/register", json=given | metadata)
        self.id = self.registered.json().get("client_id")

    def authorize(self, **changes):
        query = {
            "client_id": self.id,
            "response_type": "code",
            "code_challenge": CHALLENGE,
            "state": "s",
            "redirect_uri": REDIRECT,
        }
        return self.http.get("/oauth/authorize", params=query | changes)

    def consent(self, person, **fields):
        [(agent,)] = self.reach.sql("SELECT id FROM accounts_agent WHERE slug = 'bot'")
        form = {"agent": agent, "csrfmiddlewaretoken": person.client.cookies["csrftoken"]} | fields
        answer = person.client.post(self.authorize().headers["location"], data=form, follow_redirects=False)
        return dict(parse_qsl(urlsplit(answer.headers.get("location", "")).query))

    def exchange(self, code, **changes):
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": VERIFIER,
            "redirect_uri": REDIRECT,
        }
        return self.http.post("/oauth/token", data=form | {"client_id": self.id} | changes).json()

    def refresh(self, tokens):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"], "client_id": self.id}
        return self.http.post("/oauth/token", data=form).json()

    def connect(self, person):
        return self.exchange(self.consent(person)["code"])

    def works(self, tokens):
        return Agent(self.reach.url, tokens["access_token"]).rpc("tools/list").status_code == 200
