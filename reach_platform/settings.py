"""Django settings, taken from the environment and the project folder's `.env`."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import dj_database_url

from probes import proxy
from probes.units import seconds
from reach_platform.home import Home, UserError

REACH_HOME = Home.current()
_variables = REACH_HOME.variables()
_package = Path(__file__).resolve().parent


def _listed(name: str) -> list[str]:
    return [item.strip() for item in _variables.get(name, "").split(",") if item.strip()]


def _seconds(name: str, default: str) -> float:
    try:
        return seconds(_variables.get(name) or default)
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None


def _choice(name: str, default: str, *others: str) -> str:
    if (value := (_variables.get(name) or default).lower()) not in (default, *others):
        raise UserError(f"{name} must be {default} or {' or '.join(others)}.")
    return value


def _database() -> dict[str, Any]:
    embedded = {"ENGINE": "django.db.backends.sqlite3", "NAME": REACH_HOME.make_state() / "reach.sqlite3"}
    try:
        url = _variables.get("DATABASE_URL")
        database: dict[str, Any] = dict(dj_database_url.parse(url)) if url else embedded
    except ValueError:
        raise UserError("DATABASE_URL cannot be read. Percent-encode any symbols in its password.") from None
    if database["ENGINE"].endswith("sqlite3"):
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"init_command": pragmas, "transaction_mode": "IMMEDIATE", "timeout": 20}
        return database | {"OPTIONS": options, "CONN_MAX_AGE": None}
    if not database["ENGINE"].endswith("postgresql"):
        raise UserError("DATABASE_URL must name PostgreSQL (postgresql://...), or be unset for SQLite.")
    pool = {"min_size": 1, "max_size": 19, "timeout": 10}  # the group commit has one more
    noticing_loss = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 30_000}
    prepares = _choice("REACH_PREPARED_STATEMENTS", "true", "false") == "true"  # PgBouncer before 1.21 cannot
    options = (
        {"pool": pool, "prepare_threshold": 5 if prepares else None}
        | noticing_loss
        | database.get("OPTIONS", {})
    )
    return database | {"ENGINE": "reach_platform.runtime.postgresql", "OPTIONS": options}


SECRET_KEY, *SECRET_KEY_FALLBACKS = _listed("REACH_SECRET_KEY") or [REACH_HOME.generated_key("secret")]
REACH_ENCRYPTION_KEYS = _listed("REACH_ENCRYPTION_KEYS") or [REACH_HOME.generated_key("encryption")]
REACH_SIGNING_KEYS = [*_listed("REACH_SIGNING_KEYS"), SECRET_KEY, *SECRET_KEY_FALLBACKS]
REACH_HEADS_VIA = _variables.get("REACH_HEADS_VIA", "")
REACH_HEADS_SECONDS = _seconds("REACH_HEADS_INTERVAL", "24h")
REACH_REQUIRE_MFA = {name.lower() for name in _listed("REACH_REQUIRE_MFA")}
if not {"admins", "approvers", "everyone"} >= REACH_REQUIRE_MFA:
    raise UserError("REACH_REQUIRE_MFA must list admins, approvers or everyone, separated by commas.")
REACH_CHANGES = _choice("REACH_CHANGES", "direct", "reviewed", "files")
REACH_OWNER_HOSTS = [host.lower() for host in _listed("REACH_OWNER_HOSTS")]
REACH_SECRET_FOLDERS = _listed("REACH_SECRET_FOLDERS")
REACH_AUDIT_MIRROR = REACH_HOME.logs / "reach-audit.log"
REACH_BROKER_URL = _variables.get("REACH_BROKER_URL", "")
REACH_METRICS_TOKEN = _variables.get("REACH_METRICS_TOKEN", "")
REACH_TRUSTED_PROXIES = _listed("REACH_TRUSTED_PROXIES")
REACH_PUBLIC_URL = (_variables.get("REACH_PUBLIC_URL") or "http://127.0.0.1:8000").rstrip("/")

REACH_OAUTH_CLIENTS = [name.lower() for name in _listed("REACH_OAUTH_CLIENTS")]
REACH_CHECK_SECONDS = _seconds("REACH_CHECK_INTERVAL", "5m")
REACH_LLM_TIMEOUT = _seconds("REACH_LLM_TIMEOUT", "30s")
REACH_LLM_URL, REACH_LLM_MODEL, REACH_LLM_KEY = (
    _variables.get(f"REACH_LLM_{n}", "") for n in ("URL", "MODEL", "KEY")
)
REACH_EMBEDDING_MODEL = (
    _variables.get("REACH_EMBEDDING_MODEL") or "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)
REACH_EMBEDDING_URL, REACH_EMBEDDING_KEY = (
    _variables.get(f"REACH_EMBEDDING_{n}", "") for n in ("URL", "KEY")
)
if not (_batch := _variables.get("REACH_EMBEDDING_BATCH") or "10").isdecimal() or not int(_batch):
    raise UserError("REACH_EMBEDDING_BATCH must be a number of texts, such as 100.")
REACH_EMBEDDING_BATCH = int(_batch)  # DashScope takes no more than 10
try:
    REACH_SEARCH_STRICTNESS = float(_variables.get("REACH_SEARCH_STRICTNESS") or 1)
except ValueError:
    raise UserError("REACH_SEARCH_STRICTNESS must be a number, such as 1, or 0 for no threshold.") from None

_public = urlsplit(REACH_PUBLIC_URL)
if _public.scheme not in ("http", "https") or not _public.hostname or _public.path:
    raise UserError("REACH_PUBLIC_URL must look like https://reach.example.com, with no path.")
_public_host = f"[{_public.hostname}]" if ":" in _public.hostname else _public.hostname
ALLOWED_HOSTS = [_public_host, "127.0.0.1", "localhost", "[::1]"]
CSRF_TRUSTED_ORIGINS = [REACH_PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
SESSION_COOKIE_AGE = 12 * 3600
if _public.scheme == "https":
    # A client that forges this header only spares itself the redirect.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT, SECURE_SSL_HOST = True, _public.netloc
    SECURE_HSTS_SECONDS, SECURE_HSTS_INCLUDE_SUBDOMAINS = 365 * 24 * 3600, True
    SILENCED_SYSTEM_CHECKS = ["security.W021"]  # HSTS preloading is for a whole domain's owner to choose

if _variables.get("REACH_PROXY") and not _variables["REACH_PROXY"].startswith("http://"):
    raise UserError("REACH_PROXY must look like http://proxy.example.com:3128.")
# From .env, for the sandbox to inherit. The standard proxy variables are for sign-in and the model download.
os.environ |= {
    name: _variables[name] for name in ("REACH_CHROMIUM", *proxy.VARIABLES) if _variables.get(name)
}
os.environ |= proxy.standard_variables()

os.environ |= {name: value for name, value in _variables.items() if name.startswith("OTEL_")}
if {_variables.get(f"OTEL_EXPORTER_OTLP_{s}PROTOCOL") for s in ("", "TRACES_", "LOGS_")} - {
    None,
    "",
    "http/protobuf",
}:
    raise UserError(
        "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which a collector takes on port 4318."
    )
REACH_OTLP_SIGNALS = [
    signal
    for signal in ("TRACES", "LOGS")
    if (
        _variables.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        or _variables.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    )
    and _variables.get(f"OTEL_{signal}_EXPORTER") != "none"
    and _variables.get("OTEL_SDK_DISABLED", "").lower() != "true"
]

DEBUG = False
ROOT_URLCONF = "reach_platform.urls"
DATABASES = {"default": _database()}
if _variables.get("REACH_SANDBOX", "").lower() == "basic":
    raise UserError(
        "REACH_SANDBOX=basic is gone: the sandbox is strict. Remove that line from .env or the environment. "
        "Then run `reach doctor`, which names each probe that needs a line such as "
        "`sandbox: {read: [FOLDER], write: [FOLDER], ports: [443]}`."
    )
os.environ["REACH_SANDBOX"] = _choice("REACH_SANDBOX", "strict", "off")
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    os.environ["REACH_DATABASE_FILE"] = str(Path(DATABASES["default"]["NAME"]).resolve())
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = _variables.get("REACH_TIME_ZONE") or "UTC"
try:
    ZoneInfo(TIME_ZONE)
except (KeyError, ValueError, OSError):
    raise UserError("REACH_TIME_ZONE must be a name such as Asia/Shanghai or Europe/Paris.") from None

LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LANGUAGE_CODE = _choice("REACH_LANGUAGE", *dict(LANGUAGES))
FORMAT_MODULE_PATH = "reach_platform.formats"
LOCALE_PATHS = [_package / "locale"]

INSTALLED_APPS = [
    "unfold.apps.BasicAppConfig",
    "unfold.contrib.filters",
    # Without autodiscovery: the admin loads with the URLs, so commands and workers start sooner.
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "guardian",
    "simple_history",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "audit",
    "approvals",
    "probes",
    "reach_platform.accounts",
    "reach_platform.gateway",
    "reach_platform.intents",
    "reach_platform.manifest",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "reach_platform.admin.layout.middleware.middleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "reach_platform.admin.sign_in.mfa.middleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # Inside the package in a wheel; beside it in a checkout.
        "DIRS": [
            next(path for path in (_package / "templates", _package.parent / "templates") if path.is_dir())
        ],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [_package / "static"]
WHITENOISE_USE_FINDERS = True  # so there is no collectstatic step

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "django.contrib.auth.backends.ModelBackend",
    "guardian.backends.ObjectPermissionBackend",
]
AUTH_PASSWORD_VALIDATORS = [{"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"}]
MFA_ADAPTER = "reach_platform.accounts.authenticators.Adapter"
MFA_TOTP_ISSUER, MFA_TOTP_TOLERANCE = "Agent-Reach", 1
ANONYMOUS_USER_NAME = None
CSRF_FAILURE_VIEW = "reach_platform.admin.layout.errors.csrf_failure"
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"

SIMPLE_HISTORY_HISTORY_CHANGE_REASON_USE_TEXT_FIELD = True

REACH_OIDC_URL = _variables.get("REACH_OIDC_URL", "").rstrip("/")
if REACH_OIDC_URL:
    if not (_client := _variables.get("REACH_OIDC_CLIENT_ID")):
        raise UserError("REACH_OIDC_URL needs REACH_OIDC_CLIENT_ID.")
    REACH_OIDC_AUDIENCES = [_client, *_listed("REACH_OIDC_AUDIENCES")]
    REACH_OIDC_USERNAME_CLAIM = _variables.get("REACH_OIDC_USERNAME_CLAIM") or "preferred_username"
    REACH_OIDC_SUBJECT_CLAIM = _variables.get("REACH_OIDC_SUBJECT_CLAIM") or "sub"
    REACH_OIDC_TRUST_EMAIL = _choice("REACH_OIDC_TRUST_EMAIL", "false", "true") == "true"
    REACH_OIDC_GROUPS_CLAIM = _variables.get("REACH_OIDC_GROUPS_CLAIM") or "groups"
    REACH_OIDC_MANAGER_CLAIM = _variables.get("REACH_OIDC_MANAGER_CLAIM") or "manager"
    REACH_OIDC_DEPARTMENT_CLAIM = _variables.get("REACH_OIDC_DEPARTMENT_CLAIM") or "department"
    REACH_OIDC_GROUPS = {
        p.rpartition("=")[0].strip() or p: p.rpartition("=")[2].strip() for p in _listed("REACH_OIDC_GROUPS")
    }
    INSTALLED_APPS += [
        "allauth.socialaccount",
        "allauth.socialaccount.providers.openid_connect",
    ]

    ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public.scheme
    SOCIALACCOUNT_ADAPTER = "reach_platform.admin.sign_in.oidc.Adapter"
    _scope = (_variables.get("REACH_OIDC_SCOPE") or "openid profile email").split()
    _app = {
        "provider_id": "oidc",
        "name": "OIDC",
        "client_id": _client,
        "secret": _variables.get("REACH_OIDC_CLIENT_SECRET", ""),
    }
    _protocol = {"server_url": REACH_OIDC_URL, "oauth_pkce_enabled": True, "scope": _scope}
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_app | {"settings": _protocol}]}}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["reach_platform.api.wire.Parser"],
    "DEFAULT_RENDERER_CLASSES": ["reach_platform.api.wire.Renderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "reach_platform.api.errors.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Agent-Reach",
    "DESCRIPTION": "Governed calls from AI agents to real systems.",
    "VERSION": "v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "ENUM_NAME_OVERRIDES": {"ReviewDecision": "approvals.models.Review.Decision"},
}
UNFOLD = {
    "SITE_TITLE": "Agent-Reach",
    "SITE_HEADER": "Agent-Reach",
    "SITE_SYMBOL": "verified_user",
    "SITE_URL": None,
    "SHOW_LANGUAGES": True,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": f"{STATIC_URL}reach/icon.svg"}],
    "STYLES": [f"{STATIC_URL}reach/admin.css"],
    "SIDEBAR": {"navigation": "reach_platform.admin.layout.navigation.sidebar"},
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "reach_platform.runtime.log_format.JsonFormatter"},
    },
    "filters": {"faults": {"()": "django.utils.log.CallbackFilter", "callback": lambda line: line.exc_info}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": _choice("REACH_LOG_FORMAT", "text", "json")}
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["faults"]},  # a 502 or 503 that we chose is in the audit log
        "reach_platform": {"level": _choice("REACH_LOG_LEVEL", "info", "warning", "error").upper()},
    },
}
