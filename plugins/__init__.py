"""The bundled plugins. The core finds them through the `tmsrd.plugins` entry points."""
