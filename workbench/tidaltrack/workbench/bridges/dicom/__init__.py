"""Receive planning data by DICOM push."""
