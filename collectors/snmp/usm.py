"""SNMP version 3 with the user-based security model (RFC 3414), on pysnmp's messages, digests and ciphers.

Keys and clocks are kept for each device, not in a pysnmp engine. An engine's tables make each device cost more than
the last, and mix up devices that share a user name or an engine id.
"""

import time
from functools import cache
from typing import Any

from pysnmp.entity import config as protocols
from pysnmp.proto.error import ProtocolError
from pysnmp.proto.mpmod.rfc3412 import ScopedPDU, ScopedPduData, SNMPv3Message
from pysnmp.proto.rfc1902 import OctetString
from pysnmp.proto.secmod.rfc3414.service import UsmSecurityParameters

from . import varbinds
from .config import DeviceSection
from .messages import (
    GET,
    PDUS,
    REPORT,
    DeviceFault,
    Request,
    Response,
    decode,
    encode,
    put_request,
    take_response,
    with_field,
)

AUTH = {
    "md5": protocols.USM_AUTH_HMAC96_MD5,
    "sha1": protocols.USM_AUTH_HMAC96_SHA,
    "sha224": protocols.USM_AUTH_HMAC128_SHA224,
    "sha256": protocols.USM_AUTH_HMAC192_SHA256,
    "sha384": protocols.USM_AUTH_HMAC256_SHA384,
    "sha512": protocols.USM_AUTH_HMAC384_SHA512,
}
PRIVACY = {
    "aes128": protocols.USM_PRIV_CFB128_AES,
    "aes192": protocols.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": protocols.USM_PRIV_CFB256_AES_BLUMENTHAL,
    "aes192c": protocols.USM_PRIV_CFB192_AES,
    "aes256c": protocols.USM_PRIV_CFB256_AES,
}
AUTHENTICATED, ENCRYPTED, REPORTABLE = 1, 2, 4  # RFC 3412, section 6.4
USM, MAX_MESSAGE_SIZE, MAX_TIME = 3, 65507, 2**31 - 1


def _usm_stat(number: int) -> bytes:
    return varbinds.pack((1, 3, 6, 1, 6, 3, 15, 1, 1, number, 0))


NOT_IN_TIME_WINDOW, UNKNOWN_ENGINE = _usm_stat(2), _usm_stat(4)
REFUSALS = {
    _usm_stat(1): "refuses this user's security level. Add or remove `privacy_password`, as on the device",
    _usm_stat(3): "doesn't know this `user`. Check the name",
    _usm_stat(5): "refuses the digest. Check `auth` and `auth_password`",
    _usm_stat(6): "can't decrypt the request. Check `privacy` and `privacy_password`",
}

_SCOPED_PDU = with_field(ScopedPDU(), "data", PDUS)
_MESSAGE = with_field(SNMPv3Message(), "msgData", with_field(ScopedPduData(), "plaintext", _SCOPED_PDU))
_PARAMETERS = UsmSecurityParameters()
_DISCOVERY = Request(GET, varbinds.encode([]))


@cache
def _master_key(auth: str, password: str) -> Any:
    """Hashes a megabyte (RFC 3414, section 2.6), so it is done once for each password."""
    return protocols.AUTH_SERVICES[AUTH[auth]].hash_passphrase(password.encode())


class User:
    """A version 3 user at one device."""

    def __init__(self, device: DeviceSection) -> None:
        self._device, self._name = device, str(device.user).encode()
        self._auth = protocols.AUTH_SERVICES[AUTH[device.auth]]
        self._cipher = protocols.PRIV_SERVICES[PRIVACY[device.privacy]]
        self._level = AUTHENTICATED | (ENCRYPTED if device.privacy_password else 0)
        self._engine_id = b""
        self._auth_key: Any = None
        self._privacy_key: Any = None
        self._boots, self._booted_at = 0, 0.0
        self._message, self._parameters, self._scoped = _MESSAGE.clone(), _PARAMETERS.clone(), _SCOPED_PDU.clone()
        self._message["msgVersion"] = 3
        self._message["msgGlobalData"]["msgMaxSize"] = MAX_MESSAGE_SIZE
        self._message["msgGlobalData"]["msgSecurityModel"] = USM

    def forget(self) -> None:
        """Start again from discovery, in case the device has been replaced."""
        self._engine_id = b""

    def seal(self, request_id: int, request: Request) -> bytes:
        message, scoped = self._message, self._scoped
        level = self._level if self._engine_id else 0  # until then, discover the engine (RFC 3414, section 4)
        clock = (self._boots, min(int(time.monotonic() - self._booted_at), MAX_TIME)) if level else (0, 0)
        scoped["contextEngineId"], scoped["contextName"] = self._engine_id, self._device.context.encode()
        put_request(scoped["data"], request_id, request if level else _DISCOVERY)
        salt = b""
        if level & ENCRYPTED:
            encrypted, salt = self._cipher.encrypt_data(self._privacy_key, (*clock, None), encode(scoped))
            message["msgData"]["encryptedPDU"] = encrypted
        else:
            message["msgData"]["plaintext"] = scoped
        user = (self._name, bytes(self._auth.digest_length)) if level else (b"", b"")
        for position, value in enumerate((self._engine_id, *clock, *user, salt)):
            self._parameters[position] = value
        message["msgGlobalData"]["msgID"] = request_id
        message["msgGlobalData"]["msgFlags"] = bytes([level | REPORTABLE])
        message["msgSecurityParameters"] = encode(self._parameters)
        datagram = encode(message)
        return bytes(self._auth.authenticate_outgoing_message(self._auth_key, datagram)) if level else datagram

    def open(self, request_id: int, datagram: bytes) -> Response | None:
        message = decode(datagram, _MESSAGE)
        header, data = message["msgGlobalData"], message["msgData"]
        # The id is random and under the digest, so an old message can't be played back.
        if header["msgID"] != request_id or header["msgSecurityModel"] != USM:
            raise ValueError("not the response to this request")
        level = bytes(header["msgFlags"])[0] & (AUTHENTICATED | ENCRYPTED)
        if level not in (0, AUTHENTICATED, self._level) or bool(level & ENCRYPTED) != (data.getName() != "plaintext"):
            raise ValueError("not at this user's security level")
        engine_id, boots, seconds, name, digest, salt = decode(
            bytes(message["msgSecurityParameters"]), _PARAMETERS
        ).values()
        scoped = data.getComponent()
        if level:
            if not self._engine_id or (bytes(engine_id), bytes(name)) != (self._engine_id, self._name):
                raise ValueError("not from this engine and user")
            try:
                self._auth.authenticate_incoming_message(self._auth_key, digest, datagram)
                if level & ENCRYPTED:
                    plain = self._cipher.decrypt_data(self._privacy_key, (boots, seconds, salt), scoped)
                    scoped = decode(plain, _SCOPED_PDU)
            except ProtocolError as error:
                raise ValueError("fails authentication") from error
        if level or not self._engine_id:
            self._boots, self._booted_at = int(boots), time.monotonic() - int(seconds)
        if scoped["data"].getName() == REPORT:
            self._heed(scoped["data"].getComponent(), bytes(engine_id))
            return None
        if level != self._level:
            raise ValueError("not at this user's security level")
        return take_response(scoped["data"], request_id)

    def _heed(self, report: Any, engine_id: bytes) -> None:
        """Act on a report, so that the next request can succeed."""
        reasons = [oid for oid, _, _ in varbinds.decode(bytes(report["variable-bindings"]))]
        if not self._engine_id:
            self._localize(engine_id)
        elif UNKNOWN_ENGINE in reasons or engine_id != self._engine_id:
            self.forget()
        elif NOT_IN_TIME_WINDOW not in reasons:
            known = (REFUSALS[reason] for reason in reasons if reason in REFUSALS)
            raise DeviceFault(next(known, "refuses the request. Check `user` and `context`"))

    def _localize(self, engine_id: bytes) -> None:
        device, engine, self._engine_id = self._device, OctetString(engine_id), engine_id
        if device.auth_password:
            master = _master_key(device.auth, device.auth_password.get_secret_value())
            self._auth_key = self._auth.localize_key(master, engine)
        if device.privacy_password:
            master = _master_key(device.auth, device.privacy_password.get_secret_value())
            self._privacy_key = self._cipher.localize_key(AUTH[device.auth], master, engine)
