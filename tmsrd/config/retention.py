"""The `retention` section: how long the store keeps each kind of data, and how large it may grow."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationError

from tmsrd.config.fields import Period, Section


def _bytes(value: Any) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value))
    except ValidationError:
        raise ValueError(f"{value!r} is not a size. Write it like 500MB or 20GB.") from None


class RetentionSection(Section):
    estimates: Period = 100 * 86400  # a quarter's p95 can be taken some days after its end
    sums: Period = 100 * 86400
    samples: Period = 400 * 86400
    max_size: Annotated[int, BeforeValidator(_bytes, json_schema_input_type=int | str)] = 20 * 10**9

    @property
    def ages(self) -> tuple[float, ...]:
        return self.estimates, self.sums, self.samples
