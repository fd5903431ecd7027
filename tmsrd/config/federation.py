"""The `federation` section."""

from tmsrd.config.fields import Section


class FederationSection(Section):
    pass
