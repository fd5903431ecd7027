"""The bundled collectors. The core finds them through the `tmsrd.collectors` entry points."""
