version: v1
agent:
  id: support-bot
  display_name: Support assistant
  acts_for: [group:support]
probes:
  - id: shop
    type: http
    base_url: ${SHOP_URL}/api
    auth:
      type: bearer
      token: ${SHOP_TOKEN}
    allowed_paths: [/orders]
    allow: [group:support]
    approvers: [group:finance]
    notify_via: chat
    actions:
      - name: get_order
        title: Look up an order
        description: Look up one order by its number, with its status and the amount paid.
        path: /orders/{order_id}
        parameters:
          type: object
          properties:
            order_id: {type: string, description: The order number}
          required: [order_id]
      - name: refund_order
        title: Refund an order
        description: Refund part or all of a paid order.
        method: POST
        path: /orders/{order_id}/refunds
        risk: [funds]
        summary: Refund {amount} on order {order_id}
        editable: [amount]
        standing_approvals: {for: 8h, calls: 50}
        facts:
          order: {action: get_order, params: {order_id: params.order_id}}
        auto_when: params.amount <= 20
        snapshot:
          action: get_order
          params: {order_id: order_id}
        undo:
          action: reverse_refund
          params: {order_id: params.order_id, amount: params.amount}
        parameters: &order_and_amount
          type: object
          properties:
            order_id: {type: string, description: The order number}
            amount: {type: number, minimum: 0.01, description: Amount in CNY}
          required: [order_id, amount]
      - name: reverse_refund
        title: Take a refund back
        description: Take back a refund that has not been paid out yet.
        method: POST
        path: /orders/{order_id}/reversals
        risk: [funds]
        summary: Take back {amount} of the refunds on order {order_id}
        snapshot:
          action: get_order
          params: {order_id: order_id}
        parameters: *order_and_amount
  - id: crm
    type: database
    target: sqlite:///crm.sqlite3
    permissions: [select, update]
    allowed_tables: [customers]
    masked_columns: [customers.phone]
    allow: [group:support]
    approvers: [group:finance]
    notify_via: chat
    actions:
      - tables
      - select
      - name: my_customers
        description: List the customers that the user looks after.
        sql: SELECT id, name, tier FROM customers WHERE owner = :reach_user
      - name: set_customer_tier
        title: Change a customer's tier
        description: Move one customer to another loyalty tier.
        sql: UPDATE customers SET tier = :tier WHERE id = :customer_id
        summary: Move customer {customer_id} to the {tier} tier
        min_rows: 1
        auto_when: params.tier == "standard"
        parameters:
          type: object
          properties:
            customer_id: {type: integer, description: The customer's number}
            tier: {type: string, enum: [standard, gold], description: The new tier}
          required: [customer_id, tier]
  - id: reports
    type: filesystem
    root: reports
    read_only: false
    allow_extensions: [.csv, .txt]
    allow: [group:support]
    approvers: [group:finance]
    notify_via: chat
  - id: calendar
    type: custom
    sandbox: {}
    allow: [group:support]
  - id: chat
    type: message
    channel: feishu
    api_url: ${OUTBOX_URL}
    app_id: demo
    app_secret: ${SHOP_TOKEN}
    recipients: [group:support, group:finance]
    allow: [group:support]
    actions: [send, send_approval, revoke_approval]
  - id: warehouse
    type: browser
    entry_url: ${CONSOLE_URL}
    login: {username: robot, password: "${SHOP_TOKEN}"}
    operations: [read, click]
    max_steps: 20
    allow: [group:support]
    approvers: [group:finance]
    notify_via: chat
