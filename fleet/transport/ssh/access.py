from fleet.transport.access import Access as Access
