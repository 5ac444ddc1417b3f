"""Helpers that know nothing about object detection."""
