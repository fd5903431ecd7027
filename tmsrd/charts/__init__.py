"""What the web page and the report share: the style, the drawing code, and the data of a heat map."""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

STYLE = Path(__file__).with_name("style.css")
PLOTLY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
SCRIPTS = PLOTLY, STYLE.with_name("charts.js"), STYLE.with_name("heatmap.js")  # in the order in which they must load


def security_policy(scripts: str, styles: str) -> str:
    """A Content-Security-Policy that allows those sources, what plotly.js needs, and nothing else.

    plotly.js sets style attributes, draws heat maps as data: images, and adds <style> elements: an empty one that it
    fills by script, and one for its maps.
    """
    sheets = ["", *re.findall(r"textContent=`(\.maplibregl[^`]*)`", PLOTLY.read_text("utf-8"))]
    return (
        f"default-src 'none'; script-src {scripts}; style-src {styles} {' '.join(map(source_hash, sheets))}; "
        "style-src-attr 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )


def source_hash(text: str) -> str:
    """How a policy names an inline script or style."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
