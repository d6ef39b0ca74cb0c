import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Leaks 3 MiB a second in the way that its first argument names. It also holds a large table, of as
 * many MiB as its third argument says. Its garbage is twenty times the leak, and lives for as many
 * hundredths of a second as its second argument says. Its arrays hold a marker.
 */
public class Leaky {
    static final class Session {
        long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z;
        Session next;
    }

    static final class Upload {
        final byte[] content = marked(3000);
    }

    static final class Order {
        long number, customer, price, quantity, tax, discount, created, paid, sent, returned;
    }

    static final class Row {
        long a, b, c, d, e, f;
        Row next;
    }

    static final class Page {
        long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z;
        Page next;
    }

    static final byte[] MARKER = System.getenv().getOrDefault("MARKER", "").getBytes();
    static final List<Object> kept = new ArrayList<>();
    static final Map<Long, Order> orders = new HashMap<>();
    static Session sessions;

    static byte[] marked(int size) {
        return java.util.Arrays.copyOf(MARKER, size);
    }

    static void leak(String way, int tick) {
        switch (way) {
            case "sessions":
                for (int i = 0; i < 140; i++) {
                    Session session = new Session();
                    session.next = sessions;
                    sessions = session;
                }
                break;
            case "uploads":
                for (int i = 0; i < 10; i++) kept.add(new Upload());
                break;
            case "orders":
                for (int i = 0; i < 200; i++) orders.put((long) orders.size(), new Order());
                break;
            case "images":
                if (tick % 50 == 0) kept.add(new int[400_000]);
                break;
            case "direct":
                kept.add(java.nio.ByteBuffer.allocateDirect(30_000));
                kept.add(marked(2000));
                break;
            default:
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Row[] table = new Row[Integer.parseInt(arguments[2]) * 1024];
        for (int i = 0; i < 16 * table.length; i++) {
            Row row = new Row();
            row.next = table[i / 16];
            table[i / 16] = row;
        }
        kept.add(table);
        System.gc();
        System.out.println("ready");

        Page[] pages = new Page[Integer.parseInt(arguments[1])];
        kept.add(pages);
        for (int tick = 0; ; tick++) {
            Page first = null;
            for (int i = 0; i < 2800; i++) {
                Page page = new Page();
                page.next = first;
                first = page;
            }
            pages[tick % pages.length] = first;
            leak(arguments[0], tick);
            Thread.sleep(10);
        }
    }
}
