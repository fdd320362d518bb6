"""Another machine as a `Host`, through the system's OpenSSH and with nothing installed there.

`host` and `files` turn calls into `requests`, which are shell text. `connection` finds each a free `shell` on the
`master` connection.
"""
