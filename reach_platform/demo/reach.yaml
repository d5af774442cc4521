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
        snapshot:
          action: get_order
          params: {order_id: order_id}
        parameters:
          type: object
          properties:
            order_id: {type: string, description: The order number}
            amount: {type: number, minimum: 0.01, description: Amount in CNY}
          required: [order_id, amount]
