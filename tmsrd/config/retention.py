"""The `retention` section: how long the store keeps each kind of data."""

from tmsrd.config.fields import Period, Section


class RetentionSection(Section):
    estimates: Period = 30 * 86400
    sums: Period = 90 * 86400
    samples: Period = 400 * 86400
