"""Sum up a session's audit log as text, JSON or one HTML page.

It runs in the CLI only, and makes no verdict. It keeps the sandbox's text inert in a terminal and in a browser.
"""
