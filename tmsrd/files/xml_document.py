"""Parses the XML of TOTEM and SNDlib, which may come from anywhere."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tmsrd.errors import TmsrdError

MAX_OCTETS = 256 << 20  # a SNDlib matrix of 1,024 nodes takes about half of this
SNDLIB_TIME = re.compile(r"(\d{8})-(\d{4}(?:\d\d)?)")


def read_xml(path: Path) -> Element:
    """The root. Tags stand as they are written, with no namespace added."""

    def refuse_doctype(*_: object) -> None:
        # Only a DOCTYPE can declare entities, which could fill the memory or read other files.
        raise TmsrdError(f"{path}:{parser.CurrentLineNumber}: a DOCTYPE is unsafe, and not needed here. Remove it.")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        if path.stat().st_size > MAX_OCTETS:
            raise TmsrdError(f"{path}: over {MAX_OCTETS >> 20} MB of XML. Give each matrix a file of its own.")
        parser.Parse(path.read_bytes(), True)
    except OSError as error:
        raise TmsrdError(f"{path}: {error.strerror}.") from error
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two are for an encoding that it lacks
        cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise TmsrdError(
            f"{path}:{parser.CurrentLineNumber}: not valid XML: {cause}. Mend the file, or fetch it again."
        ) from None
    return builder.close()


def is_topology(root: Element) -> bool:
    """SNDlib's networks have demands too, but those are planning figures and not of one interval."""
    has_links = root.find("networkStructure/links/link") is not None
    return root.tag == "domain" or (has_links and not SNDLIB_TIME.fullmatch(root.findtext("meta/time", "").strip()))
