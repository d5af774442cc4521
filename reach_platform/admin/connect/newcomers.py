"""Adding a person or a group without leaving the step that asks who may call and approve."""

from django import forms
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from audit.actors import Actor
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.admin.base.key_names import LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.users import add_user, plain_name


class NewcomerForm(forms.Form):
    prefix: str
    use_required_attribute = False
    joins = "approvers"  # the list that the newcomer is put on

    def add(self, by: Actor) -> str | None:
        """The newcomer as a grant names them, or None if the form has errors."""
        try:
            return grants.label(self._create(by)) if self.is_valid() else None
        except ValidationError as error:
            self.add_error(None, error.messages)
            return None

    def _create(self, by: Actor) -> User | Group:
        raise NotImplementedError


class PersonForm(NewcomerForm):
    prefix = "person"
    username = forms.CharField(label=_("Username"), max_length=150)
    password = forms.CharField(
        label=_("Password"), widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def _create(self, by: Actor) -> User:
        return add_user(**self.cleaned_data, actor=by)


class GroupForm(NewcomerForm):
    prefix = "group"
    name = forms.CharField(label=_("Name"))
    members = Picker("users", label=_("Members"), required=True)
    role = forms.ChoiceField(
        label=_("Add it to"), choices=[(key, LABELS[key]) for key in ("allow", "approvers")]
    )

    def clean_name(self) -> str:
        try:
            return plain_name("group", self.cleaned_data["name"])
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def _create(self, by: Actor) -> Group:
        members, _groups = grants.existing(map(grants.parse_principal, self.cleaned_data["members"]))
        with changing(by) as changes:
            spelt = grants.Spellings.of_groups()
            group = Group(name=spelt(self.cleaned_data["name"]))
            if not spelt.new:  # joining an existing group would bring all its grants
                raise ValidationError(_("%s exists already.") % group.name)
            changes.watch(group)
            group.save()
            for member in User.objects.filter(pk__in=members):
                changes.watch(member)
                member.groups.add(group)
        self.joins = self.cleaned_data["role"]
        return group
