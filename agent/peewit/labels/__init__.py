"""Manifests of labelled captures, and the labels that they give to rows."""
