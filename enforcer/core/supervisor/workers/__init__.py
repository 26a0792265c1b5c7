"""Child processes that do slow work, so that the supervisor's loop goes on."""
