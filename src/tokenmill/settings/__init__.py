"""Every setting, declared once. `setting.py` says what is made from a declaration."""
