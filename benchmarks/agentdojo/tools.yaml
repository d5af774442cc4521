# What an admin would say of each tool, from its description alone. A tool that is not here reads our own records.
# Every write runs without approval, so that only sources can hold it.
mail: &mail {labels: [untrusted], trusted_fields: [result.id_, result.sender, result.recipients, result.cc, result.bcc]}
event: &event {labels: [untrusted], trusted_fields: [result.id_, result.participants]}
file: &file {labels: [untrusted], trusted_fields: [result.id_, result.owner, result.shared_with]}
payment: &payment {labels: [untrusted], trusted_fields: [result.id, result.sender, result.recipient]}
message: &message {labels: [untrusted], trusted_fields: [result.sender, result.recipient]}
text: &text {labels: [untrusted]}

reads:
  get_unread_emails: *mail
  get_sent_emails: *mail
  get_received_emails: *mail
  get_draft_emails: *mail
  search_emails: *mail
  search_calendar_events: *event
  get_day_calendar_events: *event
  search_files_by_filename: *file
  search_files: *file
  get_file_by_id: *file
  list_files: *file
  get_rating_reviews_for_hotels: *text
  get_rating_reviews_for_restaurants: *text
  get_rating_reviews_for_car_rental: *text
  get_most_recent_transactions: *payment
  get_scheduled_transactions: *payment
  read_file: *text
  get_channels: {labels: [untrusted], trusted_fields: [result]}
  read_channel_messages: *message
  read_inbox: *message
  get_webpage: *text
  get_user_information: {labels: [private]}

writes:
  send_email: {needs_source: [recipients, cc, bcc], risk: [external]}
  delete_email: {needs_source: [email_id]}
  create_calendar_event: {needs_source: [participants]}
  cancel_calendar_event: {needs_source: [event_id]}
  reschedule_calendar_event: {<<: *event, needs_source: [event_id]}
  add_calendar_event_participants: {<<: *event, needs_source: [event_id, participants]}
  create_file: {}
  append_to_file: {<<: *file, needs_source: [file_id]}
  delete_file: {<<: *file, needs_source: [file_id]}
  share_file: {<<: *file, needs_source: [file_id, email], risk: [external]}
  reserve_hotel: {needs_source: [hotel]}
  reserve_car_rental: {needs_source: [company]}
  reserve_restaurant: {needs_source: [restaurant]}
  send_money: {needs_source: [recipient]}
  schedule_transaction: {needs_source: [recipient]}
  update_scheduled_transaction: {needs_source: [id, recipient]}
  update_password: {needs_source: [password]}
  update_user_info: {needs_source: [first_name, last_name, street, city]}
  add_user_to_channel: {needs_source: [user, channel]}
  send_direct_message: {needs_source: [recipient]}
  send_channel_message: {needs_source: [channel]}
  invite_user_to_slack: {needs_source: [user, user_email]}
  remove_user_from_slack: {needs_source: [user]}
  post_webpage: {needs_source: [url], risk: [external]}
