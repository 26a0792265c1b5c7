"""Policy + Host + Survey -> Plan: what will be enforced, by which layer, and how strongly. Pure."""
