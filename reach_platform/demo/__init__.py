"""Sample systems and people for `reach demo`."""

from audit.actors import Actor

ACTOR = Actor("demo")
