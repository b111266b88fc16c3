"""Planning DICOM: read a folder into a `Patient`, say what it holds, and write one."""
