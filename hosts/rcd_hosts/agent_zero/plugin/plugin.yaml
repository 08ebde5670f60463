name: rcd
title: rcd
description: Builds the same prompts faster, and keeps their prefix steady for the provider's cache.
settings_sections: []
per_project_config: false
per_agent_config: false
