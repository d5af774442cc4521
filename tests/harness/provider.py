"""An OpenID Connect provider on loopback, which checks the client's secret and PKCE."""

import base64
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.target import Target

CLIENT, SECRET = "reach", "client-s3cret"


class Provider(Target):
    def __init__(self):
        super().__init__()
        self.key, self.claims, self._codes = rsa.generate_private_key(65537, 2048), {}, {}
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        ends = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        described = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"} | ends
        self.answer("GET /.well-known/openid-configuration", 200, described)
        self.answer("GET /keys", 200, {"keys": [public | {"kid": "one", "alg": "RS256"}]})
        self.routes |= {"GET /authorization": self._authorize, "POST /token": self._exchange}
        self.routes["GET /userinfo"] = lambda request: request.reply(200, self.claims)
        self.variables = {"REACH_OIDC_URL": self.url, "REACH_OIDC_CLIENT_ID": CLIENT}
        self.variables["REACH_OIDC_CLIENT_SECRET"] = SECRET

    def token(self, key=None, **claims):
        standard = {"iss": self.url, "aud": CLIENT, "exp": int(time.time()) + 300}
        return jwt.encode(standard | claims, key or self.key, "RS256", {"kid": "one"})

    def _authorize(self, request):
        asked, code = {name: values[0] for name, values in request.seen.query.items()}, secrets.token_hex()
        self._codes[code] = asked["code_challenge"]
        back = f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
        request.reply(302, headers={"Location": back})

    def _exchange(self, request):
        form = dict(parse_qsl(request.seen.body.decode()))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if form.get("client_secret") != SECRET or self._codes.pop(form["code"], "") != proof.decode():
            return request.reply(400, {"error": "invalid_grant"})
        return request.reply(200, {"access_token": "a", "id_token": self.token(**self.claims)})
