"""Copy a run's audit events to journald or syslog.

Runs in threads of the supervisor. Guards the record of a run by keeping a copy outside its log, and never makes the run
wait for a sink.
"""
