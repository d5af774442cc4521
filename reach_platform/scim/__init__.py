"""The SCIM door, through which the company's directory adds, changes and disables people."""
