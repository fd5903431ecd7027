"""A live, read-only page, and the JSON API under it. docs/web.md describes both."""

from .plugin import WebPlugin

__all__ = ["WebPlugin"]
