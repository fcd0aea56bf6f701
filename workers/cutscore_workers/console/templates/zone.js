// Nothing else tells a server the reader's time zone.
document.forms[0].zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
