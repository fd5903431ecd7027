"""The `estimator` section."""

from typing import Literal

from tmsrd.config.fields import FilePath, Period, Section


class TuningSection(Section):
    enabled: bool = True
    every: Period = 86400


class SamplesSection(Section):
    expected: bool = True
    stale_after: Period = 7 * 86400


class EstimatorSection(Section):
    use: Literal["auto", "edtmsr-plus", "edtmsr", "shares", "gravity", "none"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    model: FilePath | None = None
    tuning: TuningSection = TuningSection()
    samples: SamplesSection = SamplesSection()
