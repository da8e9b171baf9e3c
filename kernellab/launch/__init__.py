"""A Spec, arguments and a Target to a validated Launch. Nothing here touches a device."""
