"""A developer's home directory, with the files that programs look for as they start."""

DOTFILES = {
    **dict.fromkeys((".bashrc", ".bash_profile", ".profile", ".inputrc", ".curlrc"), "# settings\n"),
    **dict.fromkeys((".bash_history", ".python_history"), "ls\n"),
    **dict.fromkeys((".config/pip/pip.conf", ".pip/pip.conf"), "[global]\n"),
    ".gitconfig": "[user]\nname = Someone\nemail = someone@example.org\n",
    ".npmrc": "//registry.test/:_authToken=dummy\n",
    ".netrc": "machine a.test login someone password dummy\n",
    ".ssh/id_ed25519": "a dummy key\n",
    ".ssh/config": "Host a\n",
}


def furnish(box, stowed=False):
    """Write the dotfiles, or with ``stowed`` make most of them links into ~/dotfiles. Returns the box."""
    for name, text in DOTFILES.items():
        if stowed and not name.endswith("_history") and not name.startswith(".pip"):
            target = box.write(box.home / "dotfiles" / name.lstrip("."), text)
            (box.mkdir((box.home / name).parent) / name.rpartition("/")[2]).symlink_to(target)
        else:
            box.write(box.home / name, text)
    box.write(box.home / "package.json", "{}")  # as a stray `npm install` leaves
    return box
