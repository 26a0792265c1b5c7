"""Undo or expose what a run did: checkpoints, the trash, the tripwire, git snapshots, and backups.

Each subpackage but ``fs`` is a feature, and says where it runs. Together they guard against losing files.
"""
