"""Reads YAML and JSON files as people save them, and as kubectl would understand them."""

from towline.documents.errors import DocumentError
from towline.documents.reader import Document, parse_documents, read_documents

__all__ = ["Document", "DocumentError", "parse_documents", "read_documents"]
