"""The `collectors.snmp` section."""

import re
from functools import cached_property
from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator

from tmsrd.config.fields import EndName, KeyFault, NodeName, RouterName, Seconds, Secret, Section
from tmsrd.network import ANY

from .tables import TABLES, Table
from .varbinds import Oid, parse_oid

MIN_PASSWORD_LENGTH = 8  # RFC 3414, section 11.2
V3_KEYS = ("user", "auth", "auth_password", "privacy", "privacy_password", "context")


def _oid(value: Any) -> Oid:
    if not re.fullmatch(r"\.?([01]\.[1-3]?[0-9]|2\.[0-9]{1,9})(\.[0-9]{1,10}){1,126}", str(value)):
        raise ValueError(f"{value!r} is not an OID. Write it in numbers, with its index: 1.3.6.1.2.1.31.1.1.1.6.3.")
    return parse_oid(value)


def _host(host: str) -> str:
    try:
        ip_address(host)
    except ValueError:
        if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", host, re.ASCII):
            raise ValueError("must be a host name or an IP address alone. A port goes under `port`.") from None
    return host


def _end_or_any(name: Any, check: Any) -> Any:
    return name if name == ANY else check(name)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Patterns = Annotated[tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
End = Annotated[EndName, WrapValidator(_end_or_any)]
Version = Annotated[
    Literal["1", "2c", "3"],
    BeforeValidator(
        lambda v: str(v).removeprefix("v"), json_schema_input_type=Literal["1", "2c", "3", "v1", "v2c", "v3"]
    ),
]
Refresh = Annotated[Seconds, Field(ge=0, le=3600)]


class CounterSection(Section):
    """Which counters to read, and which sum they are part of."""

    interface: Patterns = ()
    description: Patterns = ()
    exclude: Patterns = ()
    oid: Annotated[Oid, BeforeValidator(_oid, json_schema_input_type=str)] | None = None
    tunnel: Patterns = ()
    lsp: Patterns = ()
    dcu_class: Patterns = ()
    firewall_counter: Patterns = ()
    filter: Patterns = ()
    bgp_bucket: Patterns = ()

    edge_of: NodeName | None = None
    uplink_of: NodeName | None = None
    link: tuple[RouterName, RouterName] | None = None
    src: End | None = None
    dst: End | None = None
    direction: Literal["in", "out"] = "out"

    refresh: Refresh | None = None
    max_bps: float | None = Field(None, gt=0)

    @cached_property
    def kind(self) -> str:
        """`oid`, a key of TABLES, or `interface`."""
        return next((key for key in ("oid", *TABLES) if getattr(self, key)), "interface")

    @property
    def table(self) -> Table | None:
        """The table that the counters are in, whether they are chosen by name or by OID."""
        by_oid = (table for table in TABLES.values() if self.oid and self.oid[: len(table.octets)] == table.octets)
        return TABLES.get(self.kind) or next(by_oid, None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        chooses_ports = self.interface or self.description
        if self.kind == "interface" and not chooses_ports:
            raise KeyFault(f"names no counter. Add one of: interface, description, oid, {', '.join(TABLES)}.")
        roles = [key for key in ("edge_of", "uplink_of", "link") if getattr(self, key)]
        if len(roles) + bool(self.src or self.dst) != 1 or bool(self.src) != bool(self.dst):
            raise KeyFault("must say what it counts, with exactly one of: edge_of, uplink_of, link, or src and dst.")
        if roles and self.kind != "interface":
            raise KeyFault(f"is for interfaces. With `{self.kind}`, give src and dst.", (roles[0],))
        if self.exclude and not chooses_ports:
            raise KeyFault("leaves out interfaces, so it needs `interface` or `description`.", ("exclude",))
        if self.refresh is not None and self.kind == "interface":
            raise KeyFault("is the same for all interfaces. Move it up to the device.", ("refresh",))
        index = TABLES[self.kind].index if self.kind in TABLES else {}
        usable = {self.kind, *roles, "src", "dst", "refresh", "max_bps", *({"filter"} & set(index))}
        if self.kind == "interface" or "ifIndex" in index:
            usable |= {"interface", "description", "exclude"}
        if self.kind == "interface" and not roles:
            usable.add("direction")
        for key in sorted(self.model_fields_set - usable):
            raise KeyFault(f"has no effect with `{roles[0] if roles else self.kind}`. Remove it.", (key,))
        return self


class DeviceSection(Section):
    host: Annotated[str, AfterValidator(_host)]
    port: int = Field(161, ge=1, le=65535)
    version: Version | None = None
    community: Secret | None = None
    user: str | None = None
    auth: Literal["sha224", "sha256", "sha384", "sha512", "sha1", "md5"] = "sha256"
    auth_password: Secret | None = None
    privacy: Literal["aes128", "aes192", "aes256", "aes192c", "aes256c"] = "aes128"
    privacy_password: Secret | None = None
    context: str = ""
    timeout: Annotated[Seconds, Field(gt=0, le=60)] = 2
    retries: int = Field(2, ge=0, le=10)
    max_oids: int = Field(55, ge=1, le=1000)  # 55 values of IF-MIB fit into one Ethernet frame
    refresh: Refresh | None = None
    counters: tuple[CounterSection, ...] = Field(min_length=1)

    @property
    def label(self) -> str:
        return self.host if self.port == 161 else f"{self.host} port {self.port}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.version or ("3" if self.user else "2c")) == "3":
            self._check_user()
        elif stray := [key for key in V3_KEYS if key in self.model_fields_set]:
            raise KeyFault("is for SNMP version 3. Remove it, or use a `user` and no other `version`.", (stray[0],))
        elif not self.community:
            raise KeyFault("needs a `community`, or for SNMP version 3 a `user` and an `auth_password`.")
        return self

    def _check_user(self) -> None:
        if self.community:
            raise KeyFault("is not used by SNMP version 3. Remove it, or the `user`.", ("community",))
        if not self.user or len(self.user.encode()) > 32:
            raise KeyFault("SNMP version 3 needs a user name, of at most 32 bytes.", ("user",))
        if "privacy" in self.model_fields_set and not self.privacy_password:
            raise KeyFault("is required with `privacy`. Add it.", ("privacy_password",))
        if not self.auth_password:
            raise KeyFault("is required with `user`. Add it.", ("auth_password",))
        for key in ("auth_password", "privacy_password"):
            password = getattr(self, key)
            if password is not None and len(password.get_secret_value()) < MIN_PASSWORD_LENGTH:
                raise KeyFault(f"must have at least {MIN_PASSWORD_LENGTH} characters, as on the device.", (key,))


class SnmpSection(Section):
    devices: tuple[DeviceSection, ...] = Field(min_length=1)
