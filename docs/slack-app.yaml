# Paste this at "Create New App", "From a manifest". approving-in-chat.md has the steps.
display_information:
  name: Agent-Reach
  description: Approve or deny what AI agents ask to do
features:
  bot_user:
    display_name: Agent-Reach
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
oauth_config:
  scopes:
    bot: [chat:write]
settings:
  interactivity:
    is_enabled: true
    # For callbacks, give this address and turn Socket Mode off.
    # request_url: https://reach.example.com/chat/slack
  socket_mode_enabled: true
