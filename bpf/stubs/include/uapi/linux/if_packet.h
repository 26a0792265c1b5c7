/* bcc includes this file, and enforcer uses nothing from it. */
