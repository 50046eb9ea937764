"""Helpers that know nothing of models: arrays, moments, torch's global settings."""
