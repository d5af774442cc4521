"""On the PYTHONPATH of the commands that tests run. A password hash at full strength takes half a second."""

from django.contrib.auth.hashers import PBKDF2PasswordHasher

PBKDF2PasswordHasher.iterations = 1
