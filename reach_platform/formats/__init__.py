"""Django's date formats, with the time zone added, since approvers and requesters can be far apart."""
